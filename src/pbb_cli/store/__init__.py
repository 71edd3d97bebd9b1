"""Run folders and sweep folders. They hold JSON, CSV and safetensors, so opening one runs no code."""
