"""Sampling with vLLM, in this process or from servers."""
