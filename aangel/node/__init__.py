"""The three roles. A node is handed its network and threads, and knows no algorithm."""
