"""A Celery task that survives the death of its worker, and buys no recorded reply twice.

    export CELERY_BROKER_URL=redis://localhost CELERY_RESULT_BACKEND=redis://localhost
    celery --workdir examples -A tasks worker
    celery --workdir examples -A tasks call ask --args '["How are retries timed?", "/path/to/repo"]'

Workers on several machines need one store: give Runtime a PostgreSQL URL.
Without ANTHROPIC_API_KEY, the offline model quotes what it finds.
"""

import os
import sys

from celery import Celery, Task

from jitney import Agent, Runtime

app = Celery("tasks")
app.conf.update(
    # A task is acknowledged only when it ends, so that of a dead worker is delivered again...
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    # ...after this many seconds. Too soon is harmless: the copy waits for the run's owner.
    broker_transport_options={"visibility_timeout": int(os.environ.get("REDELIVER_AFTER", 600))},
)
model = None if os.environ.get("ANTHROPIC_API_KEY") else "offline"
if model:
    print("With no ANTHROPIC_API_KEY, this uses the offline model.", file=sys.stderr)
runtime = Runtime(model=model)


@app.task(name="ask", bind=True)
def ask(task: Task, question: str, folder: str) -> str:
    """Each delivery has the same task id, and so resumes the same run."""
    run = runtime.run(Agent(), question, dir=folder, id=task.request.id, max_cost=2)
    return str(run.answer)
