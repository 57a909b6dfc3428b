"""ONNX files, to and from our own layers. Only the modules inside import `onnx`."""
