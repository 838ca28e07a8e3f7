"""Arrays as all subjects hold them: ragged rows, tables of documents, safetensors files and kernels."""
