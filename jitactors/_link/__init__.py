"""The linker: from an ELF object to an image, and from an image to running code."""
