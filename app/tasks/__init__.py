"""What each task adds to the workbench: its view, and its page's inputs."""
