VERSION = "0.4.0"

# Raise this with any change to what a worker makes of a source. Stored images are then rebuilt.
IMAGE_REVISION = 12
