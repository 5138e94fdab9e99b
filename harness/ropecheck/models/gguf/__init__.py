"""Reading a GGUF file's header as llama.cpp does."""
