"""From a name to a folder: Arc's files and their conversion, stored models, cards, uploads."""
