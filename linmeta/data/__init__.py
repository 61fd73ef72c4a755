"""Task data as users hold it, validated and reduced to rows and offsets."""

from linmeta.data.forms import as_tasks
from linmeta.data.rows import Form, Tasks
from linmeta.data.task_column import TaskColumn, split_task_column

__all__ = ["Form", "TaskColumn", "Tasks", "as_tasks", "split_task_column"]
