"""ReFrame's tests."""

import os

import reframe
import reframe.utility.sanity as sanity
from reframe.core.builtins import parameter, run_before


@reframe.simple_test
class OneLine(reframe.RunOnlyRegressionTest):
    index = parameter(range(1, int(os.environ["JOBS"]) + 1))
    valid_systems = valid_prog_environs = ["*"]  # noqa: RUF012
    executable = "sh"
    sanity_patterns = sanity.assert_true(True)

    @run_before("run")
    def name_the_script(self):
        self.executable_opts = [os.environ["JOB_SCRIPT"], str(self.index)]
