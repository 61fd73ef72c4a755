"""Task data as users hold it, validated and reduced to rows and offsets."""

from linmeta.data.forms import as_tasks
from linmeta.data.labels import TaskColumn, split_task_column
from linmeta.data.rows import Form, Tasks

__all__ = ["Form", "TaskColumn", "Tasks", "as_tasks", "split_task_column"]
