"""The session pages: the list and search, a transcript, and the exact request that a model was sent."""

from sqlmodel import col, func, select

from gateway.agent.models.apis import chat
from gateway.agent.models.endpoint import resolve
from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.images import ImageFilter
from gateway.agent.models.prompt import prompt_of
from gateway.agent.prompt import build_request, latest_header
from gateway.agent.sizes import usable_context
from gateway.server.web.dashboard import searching
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.store import inbox, usage
from gateway.store.database import Db
from gateway.store.tables import CallRow, EntryRow, SessionRow


def _window(request: PageRequest, session: SessionRow) -> Values:
    agent = request.config.agent_by_id.get(session.agent_id)
    if agent is None or agent.runtime == "acp":
        return {"model": agent.runs_on if agent else session.model, "window": None, "compacts_at": None}
    model = session.model or agent.model
    compacts_at = usable_context(request.catalog, agent, session.model) if agent.compaction.enabled else None
    return {"model": model, "window": request.catalog.get(model).facts.context_window, "compacts_at": compacts_at}


def listing(db: Db, request: PageRequest) -> Values:
    words = request.text("q")
    named = select(SessionRow).where(col(SessionRow.key).icontains(words, autoescape=True))
    rows = db.exec(named.order_by(col(SessionRow.updated_at).desc()).offset(request.offset()).limit(PAGE + 1))
    sessions = [{"row": row, "state": inbox.state_of(db, row.key)} | _window(request, row) for row in rows.all()]
    return {"sessions": request.paged(sessions), "hits": searching.everywhere(db, request) if words else []}


def transcript(db: Db, request: PageRequest) -> Values:
    """Show a page of entries: around `at`, a `run` or the best match of `q`, or else those up to `before`."""
    session = found(db.get(SessionRow, request.text("key")), "session")
    entry_id, at = col(EntryRow.id), request.number("at")
    ids = select(EntryRow.id).where(EntryRow.session_key == session.key)

    def id_past(start: int, count: int) -> int:
        return db.exec(ids.where(entry_id >= start).order_by(entry_id).offset(count).limit(1)).first() or 0

    def link(anchor: str, **place: int | None) -> str:
        return request.link(**dict.fromkeys(("at", "run", "before", "end")) | place) + f"#{anchor}"

    hits = searching.in_session(db, request, session)
    if run_id := request.text("run"):
        at = db.exec(ids.where(EntryRow.run_id == run_id).order_by(entry_id).limit(1)).first() or 0
    elif hits and not (at or request.text("before") or request.text("end")):
        at = hits[0]
    before = id_past(at, PAGE - PAGE // 10) if at else request.number("before")
    query = select(EntryRow).where(EntryRow.session_key == session.key, *([entry_id < before] if before else []))
    rows = db.exec(query.order_by(entry_id.desc()).limit(PAGE + 1)).all()
    earlier_hit = max((hit for hit in hits if hit < at), default=None)
    later_hit = min((hit for hit in hits if hit > at), default=None)
    after = before and id_past(before, PAGE)
    return _window(request, session) | {
        "session": session,
        "state": inbox.state_of(db, session.key),
        "spent": usage.spend(db, CallRow.session_key == session.key),
        "rows": rows[:PAGE][::-1],
        "at": at,
        "hits": sorted(hits),
        "start": link("start", before=id_past(0, PAGE) or None, end=1),
        "end": link("end", end=1),
        "earlier": len(rows) > PAGE and link("end", before=rows[PAGE - 1].id),
        "later": before and link("start", before=after, end=int(not after)),
        "earlier_hit": earlier_hit and link("here", at=earlier_hit),
        "later_hit": later_hit and link("here", at=later_hit),
    }


def model_request(db: Db, request: PageRequest) -> Values:
    """Rebuild the request behind a reply from the entries before it. No request has to be stored."""
    row = found(db.get(EntryRow, request.number("entry")), "entry")
    before = (EntryRow.session_id == row.session_id, col(EntryRow.id) < row.id)
    start = db.exec(select(func.max(EntryRow.id)).where(*before, EntryRow.kind == "compaction")).one()
    in_view = select(col(EntryRow.entry)).where(*before, col(EntryRow.id) >= (start or 0))
    entries, reply = db.exec(in_view.order_by(col(EntryRow.id))).all(), row.entry
    if not (isinstance(reply, AssistantMessage) and reply.model and latest_header(entries)):
        raise PageError("That entry is not a model's reply to a request.", 404)
    asked = build_request(entries)
    images = () if request.catalog.get(reply.model).facts.takes_images is False else ImageFilter().passing(asked)
    profile = resolve(reply.model, request.config).profile()
    # Every protocol's request is shown in the one shape, that of chat completions.
    body = chat.encode(prompt_of(asked, reply.model, profile, (reply.origin, reply.model), images), profile, {})
    return {"row": row, "prompt": {name: body[name] for name in ("messages", "tools") if name in body}}
