"""The manual's programs for primary keys, and for reading a chat."""

import time
from signal import SIGCONT, SIGSTOP

import pytest
import redis

from harness import TIMEOUT, example, program, with_ports

DJANGO = """
import django
from django.conf import settings
from django.db import connection

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(INSTALLED_APPS=["shop"], DATABASES={"default": database})
django.setup()
from shop.models import Order, add_orders, ids

with connection.schema_editor() as editor:
    editor.create_model(Order)
Order.objects.create(item="tea")
add_orders(["cup", "pot"])
Order.objects.create(item="jam")
print(list(Order.objects.order_by("id").values_list("id", "item")))
print(ids.get("order"))
"""

SQLALCHEMY = """
from sqlalchemy import create_engine, select

engine = create_engine("sqlite://")
Base.metadata.create_all(engine)
with Session(engine) as session:
    session.add(Order(item="tea"))
    session.flush()
    add_orders(session, ["cup", "pot"])
    session.add(Order(item="jam"))
    print([(order.id, order.item) for order in session.scalars(select(Order).order_by(Order.id))])
print(ids.get("order"))
"""

# The tag starts at 500, so these keys are not the database's own. No other ID was drawn.
ORDERS = ["[(500, 'tea'), (501, 'cup'), (502, 'pot'), (503, 'jam')]", "b'503'"]

# Message 2 is missing at first. Then it comes late, or never.
READ_CHAT = """
later = [(3, 101.0), (4, 102.0)]
print(ready([(1, 100.0), *later], 0, 105.0))
print(ready([*later, (2, 104.0)], 1, 105.0))
print(ready(later, 1, 111.0))
"""


@pytest.fixture
def password():
    return None


def test_django(start, tmp_path):
    node = start("[tags.order]\nstart = 500")
    _, models = example("Django", "primary-keys.md")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "models.py").write_text(with_ports(models, [node.port]))
    assert node.run(program(tmp_path, "python", DJANGO)) == ORDERS


def test_sqlalchemy(start, tmp_path):
    node = start("[tags.order]\nstart = 500")
    _, models = example("SQLAlchemy", "primary-keys.md")
    assert node.run(program(tmp_path, "python", models + SQLALCHEMY, node)) == ORDERS


def test_a_retry_leaves_a_gap_that_the_reader_passes(start, tmp_path):
    node = start("[tags.feed]\norder = 'strict'")
    client = redis.Redis(port=int(node.port))
    assert client.incr("feed") == 1

    # The node takes the request only after its client has stopped waiting.
    impatient = client.connection_pool.get_connection()
    node.process.send_signal(SIGSTOP)
    impatient.send_command("INCR", "feed")
    assert not impatient.can_read(timeout=0.1)
    node.process.send_signal(SIGCONT)
    deadline = time.monotonic() + TIMEOUT
    while client.get("feed") != b"2":
        assert time.monotonic() < deadline
    assert client.incr("feed") == 3

    _, reader = example("Retries and gaps", "counters.md")
    shown = node.run(program(tmp_path, "python", reader + READ_CHAT))
    assert shown == ["[1]", "[2, 3, 4]", "[3, 4]"]
