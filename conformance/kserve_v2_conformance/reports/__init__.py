"""A report in each of its forms. What a server sent stays text in all of them."""
