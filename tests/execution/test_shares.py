import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from raykb.execution.executor import WEIGHT, LocalRef, WorkList
from raykb.execution.pools import Pools
from raykb.execution.ray_data import _tasks_for, share_of


@given(
    st.lists(st.sampled_from([1 / 64, 1.0, 100.0, 5000.0]), min_size=1, max_size=200),
    st.integers(32, 400),
    st.integers(0, 8),
)
def test_the_tasks_take_each_row_once_and_in_order(weights, task_weight, short_tasks):
    table = pa.table({"row": range(len(weights)), WEIGHT: pa.array(weights, pa.float32())})
    sizes = Pools(True, False, 1, 1, task_weight=task_weight, short_tasks=short_tasks)
    tasks = _tasks_for([WorkList(LocalRef(table), len(table), sum(weights))], sizes)
    shares = [share_of(table, task["share"], task["shares"]) for task in tasks]
    assert pa.concat_tables(shares) == table
