"""What each adapter needs of its workers. It runs in the front process."""
