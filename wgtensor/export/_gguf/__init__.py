"""GGUF files, for llama.cpp. The `gguf` package is an extra, so it is imported only when one is written."""
