"""The array-namespace back end. Leading axes batch runs, tasks and components, and broadcast."""
