"""Task data as users hold it, validated and reduced to rows and offsets."""

from linmeta.tasks.forms import as_tasks
from linmeta.tasks.labels import TaskColumn, split_task_column
from linmeta.tasks.rows import Form, Tasks

__all__ = ["Form", "TaskColumn", "Tasks", "as_tasks", "split_task_column"]
