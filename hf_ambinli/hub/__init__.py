"""What goes to disk or to the Hub: safe saving, and cards."""
