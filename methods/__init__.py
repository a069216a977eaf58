"""The built-in methods, written as anyone's plug-in would be."""
