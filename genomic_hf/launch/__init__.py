"""Launch profiles, DeepSpeed configs, devices and the memory plan."""
