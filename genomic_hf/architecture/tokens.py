"""The padding token, apart from the tokenizer: a dataset is not to import transformers."""

PAD_ID = 1
