"""Helpers behind the pvlib-sam3 notebooks."""
