"""What goes wrong. Each returns False where it does not apply just now."""

import signal

from simulator.slurm import NODES

FAULTS = {}


def fault(strike):
    FAULTS[strike.__name__] = strike
    return strike


def _a_while(run):
    """Now and then longer than the controller's memory, and than the driver's patience."""
    return run.chance.choice([1, 5, 5, 20, 20, 60, 150, 400]) * run.chance.uniform(0.5, 1)


@fault
def kill_driver(run):
    """At once, or on either side of one of its next effects."""
    if not run.driver.is_alive or run.driver.fuse is not None:
        return False
    if run.chance.random() < 0.2:
        return run.driver.kill()
    run.driver.fuse = run.chance.randrange(run.chance.choice([10, 100, 300]))
    return True


@fault
def cancel_build(run):
    return run.driver.is_alive and run.chance.random() < 0.3 and run.driver.signal(signal.SIGTERM)


@fault
def second_driver(run):
    return run.driver.is_alive and run.start_rival()


@fault
def retry_elsewhere(run):
    """CI takes the runner for lost, and starts the next attempt on another. The first may well live."""
    return run.has_workdir and run.chance.random() < 0.3 and run.start_successor()


@fault
def lose_reply(run):
    run.site.replies_to_lose += run.is_ssh
    return run.is_ssh


@fault
def cut_link(run):
    return run.is_ssh and run.site.link_down.begin(_a_while(run))


@fault
def stop_controller(run):
    run.site.controller_down.begin(_a_while(run))


@fault
def freeze_controller(run):
    run.site.controller_frozen.begin(_a_while(run))


@fault
def crash_controller(run):
    run.site.slurm.crash(_a_while(run))


@fault
def stop_accounting(run):
    return run.site.slurm.accounting is not None and run.site.accounting_down.begin(_a_while(run))


@fault
def delay_accounting(run):
    return run.site.slurm.accounting is not None and run.site.accounting_late.begin(run.chance.uniform(5, 90))


@fault
def reuse_ids(run):
    run.site.slurm.reuse_ids()


@fault
def preempt(run):
    running = run.site.slurm.running()
    is_up = not (run.site.controller_down or run.site.controller_frozen)
    return is_up and bool(running) and run.site.slurm.preempt(run.chance.choice(running))


@fault
def lose_node(run):
    busy = [job.node for job in run.site.slurm.running()]
    run.site.slurm.lose_node(
        run.chance.choice(busy or NODES),
        notices_after_s=run.chance.choice([0, 10, 100]),
        for_s=_a_while(run),
        is_cut_off=run.chance.random() < 0.5,
    )


@fault
def hang_share(run):
    run.site.share_hangs.begin(_a_while(run))


@fault
def fill_share(run):
    run.site.share_is_full.begin(_a_while(run))


@fault
def fill_runner(run):
    run.site.runner_is_full.begin(_a_while(run))


@fault
def jump_clock(run):
    run.site.clock_offset_s = run.chance.choice([-1, 0, 1]) * run.chance.choice([30, 3600, 3 * 86400])
