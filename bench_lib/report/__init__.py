"""Results for people: terminal, Markdown, CSV and the dashboard."""
