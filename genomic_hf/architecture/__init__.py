"""An Evo 2 without its weights: the configuration, the tokenizer and Arc's releases."""
