"""What every part needs: errors, safe files, text and settings files, flags and ranks."""
