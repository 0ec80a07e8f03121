"""Protocol-buffer messages. `python protos/generate.py` regenerates the modules from the .proto files."""
