"""Whatever a run claims is true in a fresh clone, for any script, agents, user and kills that a seed draws.

A failure prints its script and its story. `bin/test-oracle 17 17` plays one seed again.
"""

import copy
import os
from random import Random

import pytest

from tests.oracle import claims
from tests.oracle.changes import ChangeStory, draw_backlog
from tests.oracle.scripts import draw_script
from tests.oracle.story import Story

pytestmark = pytest.mark.needs("linux", "confinement")

FIRST, LAST = map(int, os.environ.get("ORACLE_SEEDS", "3 99").split())
# About as many as a run starts for each of its writers.
PROGRAMS_PER_WRITER = 50


def introduce(script):
    print(script.text("PROJECT"), f"\nThe resolver: {script.resolver}.")
    for writer in script.writers:
        print(f"{writer.name} {writer.deed.replace('_', ' ')}.")


def draw_stop(random, programs):
    return {"how": random.choice(["kill", "exit"]), "at": random.randint(2, max(programs, 2))}


def play_merges(random, new_site):
    introduce(script := draw_script(random))
    story = Story(new_site(), copy.deepcopy(script), random, print)
    programs = story.launch()
    fresh = claims.outcome(story)
    if random.random() < 0.4:
        print("Once more, in a new repository.")
        story = Story(new_site(), script, random, print)
        story.launch(draw_stop(random, programs))
    story.let_the_user_act()
    if random.random() < 0.2:
        story.launch(draw_stop(random, programs // 2))
        story.let_the_user_act()
    story.launch()
    if story.comparable:
        assert claims.outcome(story) == fresh, "The resume ends unlike a fresh run."


def play_changes(random, new_site):
    introduce(backlog := draw_backlog(random))
    story = ChangeStory(new_site(), backlog, random, print)
    is_stopped = random.random() < 0.6
    story.launch(draw_stop(random, PROGRAMS_PER_WRITER * len(backlog.writers)) if is_stopped else None)
    story.let_the_user_act()
    story.launch(afresh=random.random() < 0.4)


def play(seed, new_site):
    (play_changes if seed % 3 == 2 else play_merges)(Random(seed), new_site)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_seeds(seed, new_site):
    play(seed, new_site)


@pytest.mark.oracle
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_many_seeds(seed, new_site):
    play(seed, new_site)
