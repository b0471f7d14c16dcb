"""Who is let in, which agent answers, and in which session. Pure functions."""

from gateway.routing.access import Admission, Grants, admit, role_of
from gateway.routing.origin import ADMINS, Origin, Role, platform_of
from gateway.routing.routes import Route, SessionKind, route
