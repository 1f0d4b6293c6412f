"""Whatever a run claims is true in a fresh clone, for any script, agents, user and kills that a seed draws.

bin/test-oracle 17 17     # one seed again; a failure prints its script and story
"""

import copy
import os
from random import Random

import pytest

from tests.oracle import claims
from tests.oracle.scripts import draw_script
from tests.oracle.story import Story

pytestmark = pytest.mark.needs("linux", "confinement")

FIRST, LAST = map(int, os.environ.get("ORACLE_SEEDS", "3 99").split())


def play(seed, new_site):
    random = Random(seed)
    script = draw_script(random)
    print(script.text("PROJECT"), f"\nThe resolver: {script.resolver}.")
    for writer in script.writers:
        print(f"{writer.name} {writer.deed.replace('_', ' ')}.")
    story = Story(new_site(), copy.deepcopy(script), random, print)
    programs = story.launch()
    fresh = claims.outcome(story)
    if random.random() < 0.45:
        print("Once more, in a new repository.")
        story = Story(new_site(), script, random, print)
        story.launch({"how": random.choice(["kill", "exit"]), "at": random.randint(2, programs)})
    story.let_the_user_act()
    if random.random() < 0.2:
        story.launch({"how": random.choice(["kill", "exit"]), "at": random.randint(2, programs // 2)})
        story.let_the_user_act()
    story.launch()
    if story.comparable:
        assert claims.outcome(story) == fresh, "The resume ends unlike a fresh run."


@pytest.mark.parametrize("seed", range(3))
def test_a_few_seeds(seed, new_site):
    play(seed, new_site)


@pytest.mark.oracle
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_many_seeds(seed, new_site):
    play(seed, new_site)
