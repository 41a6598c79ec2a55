"""Finds episodes that went on without their state, whose later results may be untrue."""

from agent_runtime.episodes.episode import Episode

WITHOUT_ITS_STATE = "it went on without its state"


def state_it_lacked(episode: Episode) -> str | None:
    """What the episode or a sub-agent did not get back. One that started over lacks nothing."""
    for each in episode.progress.walk():
        if each.lost_state and not each.lost_state[-1].starts_over:
            return each.lost_state[-1].what
    match episode.task:
        case {"metadata": {"fork": {"lost_state": True}}}:
            return "what was done before the fork"
    return None
