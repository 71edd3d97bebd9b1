"""Modules from outside pbb: a user's own network, or a pretrained backbone."""
