import pytest

from mcp_workflows.agents.remote.git_transport import INLINE_BYTES, GitTransport
from mcp_workflows.agents.remote.messages import Result
from mcp_workflows.agents.remote.shipping import Shipping
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Reply
from mcp_workflows.domain.errors import Refusal
from tests.support.repository import git, make_repository

pytestmark = pytest.mark.anyio


@pytest.fixture
def transport(tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", "remote.git")
    return GitTransport(str(tmp_path / "remote.git"))


@pytest.mark.parametrize(("in_flight", "left"), [(False, 0), (True, 1)])
async def test_clearing_spares_only_work_that_may_not_have_arrived(project, transport, in_flight, left):
    async def is_dead(owner):
        return False

    head = git(make_repository(project, {"a.txt": "one\n"}), "rev-parse", "HEAD")
    shipping = Shipping(transport, "1-owner", ())
    await shipping.site(project, head, head, Scope(project, (project,)))
    await transport.push(project, head, "1-owner")
    others = await transport.push(project, head, "2-other")
    await shipping.clear(is_dead, in_flight=in_flight)
    refs = await transport.refs(project)
    assert others.ref in refs
    assert len(refs) == 1 + left


@pytest.mark.parametrize("size", [1, INLINE_BYTES])
async def test_a_message_of_any_size_arrives_whole(transport, size):
    result = Result(Reply("🐛 \ud83d \0\r\n" + "x" * size))
    payload = await transport.pack(result, "1-owner")
    assert len(payload) < 1000
    assert await transport.unpack(Result, payload) == result


async def test_an_unreachable_remote_is_refused_without_its_password(project):
    with pytest.raises(Refusal, match="git_remote") as refusal:
        await GitTransport.reach(f"file://ada:hunter2@{project}/absent.git", project)
    assert "hunter2" not in str(refusal.value)
