"""The typed configuration, and how a command line becomes one."""
