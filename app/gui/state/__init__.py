"""What the window knows. Each part is a frozen value with a signal, and none of it imports a widget."""
