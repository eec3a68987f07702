import pytest
import samples


@pytest.fixture(scope="module")
def model():
    return samples.load()


@pytest.fixture(scope="module")
def clean(model):
    return model.detect(samples.PICTURE)
