"""A model goes into `onnx_model.to_onnx`, and a graph of standard operators comes out."""
