"""Local models: download llama.cpp and weights, and run the server on demand."""
