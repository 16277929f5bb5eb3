"""Every message and enum value of Admission's and Recovery's APIs, in one namespace."""

# Each module has a DESCRIPTOR of its own.
# mypy: disable-error-code="misc, assignment"
# ruff: noqa: F403
from rewake.v1.admission_pb2 import *
from rewake.v1.agent_pb2 import *
from rewake.v1.budget_pb2 import *
from rewake.v1.error_pb2 import *
from rewake.v1.event_pb2 import *
from rewake.v1.feed_pb2 import *
from rewake.v1.message_pb2 import *
from rewake.v1.overview_pb2 import *
from rewake.v1.recovery_pb2 import *
from rewake.v1.request_pb2 import *
from rewake.v1.schedule_pb2 import *
from rewake.v1.session_pb2 import *
from rewake.v1.worker_pb2 import *
