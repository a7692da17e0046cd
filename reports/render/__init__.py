"""A verdict as text, tables and pages."""
