"""What every layer needs. Flat, and imports only its siblings, NumPy, torch and transformers."""
