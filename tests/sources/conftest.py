import pytest

from tests.makers import samples


@pytest.fixture
def add(bank, tiny):
    """Adds sources, which must have no bad file, and gives each stored image's label by its id."""

    def add(*sources, **options):
        assert bank.add(*sources, encoder=tiny, **options).rejected == []
        return {sample.id: sample.label for sample in samples(bank)}

    return add
