"""The dashboard: what is known of a job, its page, and the server and report that show it."""
