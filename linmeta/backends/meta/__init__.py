"""The contracts between meta-learners, models and the engines that run them."""
