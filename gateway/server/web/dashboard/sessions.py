"""The session pages: the list and search, a transcript, and the exact request that a model was sent."""

from sqlmodel import col, func, select

from gateway.agent.models.endpoint import resolve
from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.images import ImageFilter
from gateway.agent.models.messages import to_prompt
from gateway.agent.prompt import build_request, latest_header
from gateway.agent.sizes import usable_context
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.store import inbox, search, usage
from gateway.store.database import Db
from gateway.store.tables import CallRow, EntryRow, SessionRow

_HITS = 20
_AUDIENCES_SEARCHED = 500


def _window(request: PageRequest, session: SessionRow) -> Values:
    agent = request.config.agent_by_id.get(session.agent_id)
    if agent is None:
        return {"model": session.model, "window": None, "compacts_at": None}
    model = session.model or agent.model
    compacts_at = usable_context(request.catalog, agent, session.model) if agent.compaction.enabled else None
    return {"model": model, "window": request.catalog.get(model).facts.context_window, "compacts_at": compacts_at}


def listing(db: Db, request: PageRequest) -> Values:
    words = request.text("q")
    named = select(SessionRow).where(col(SessionRow.key).icontains(words, autoescape=True))
    rows = db.exec(named.order_by(col(SessionRow.updated_at).desc()).offset(request.offset()).limit(PAGE + 1))
    sessions = [{"row": row, "state": inbox.state_of(db, row.key)} | _window(request, row) for row in rows.all()]
    return {"sessions": request.paged(sessions), "hits": _hits(db, words) if words else []}


def _hits(db: Db, words: str) -> list[tuple[search.Hit, str]]:
    """Search the audiences' transcripts. Scores don't compare between audiences, so each one's best comes first."""
    latest = select(SessionRow.audience).group_by(SessionRow.audience).order_by(func.max(SessionRow.updated_at).desc())
    audiences = db.exec(latest.limit(_AUDIENCES_SEARCHED)).all()
    ranked = [pair for audience in audiences for pair in enumerate(search.find(db, audience, words, _HITS))]
    ranked.sort(key=lambda pair: (pair[0], -pair[1].score))
    return [(hit, search.excerpt(hit.content, words, 240)) for _, hit in ranked[:_HITS]]


def transcript(db: Db, request: PageRequest) -> Values:
    session = found(db.get(SessionRow, request.text("key")), "session")
    here, entry_id = EntryRow.session_key == session.key, col(EntryRow.id)

    def id_past(start: int, count: int) -> int:
        later = select(EntryRow.id).where(here, entry_id >= start).order_by(entry_id)
        return db.exec(later.offset(count).limit(1)).first() or 0

    before = id_past(at, PAGE // 5) if (at := request.number("at")) else request.number("before")
    query = select(EntryRow).where(here, *([entry_id < before] if before else []))
    rows = db.exec(query.order_by(entry_id.desc()).limit(PAGE + 1)).all()
    return _window(request, session) | {
        "session": session,
        "state": inbox.state_of(db, session.key),
        "spent": usage.spend(db, CallRow.session_key == session.key),
        "rows": rows[:PAGE][::-1],
        "earlier": len(rows) > PAGE and request.link(at=None, before=rows[PAGE - 1].id),
        "later": before and request.link(at=None, before=id_past(before, PAGE)),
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
    return {"row": row, "prompt": to_prompt(asked, resolve(reply.model, request.config), images)}
