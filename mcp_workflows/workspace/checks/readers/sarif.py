"""SARIF in $WORKFLOW_RESULTS."""

import json
from urllib.parse import unquote

from mcp_workflows.workspace.checks.readers.junit import is_sarif
from mcp_workflows.workspace.checks.readers.reading import Reading


def read(reading: Reading) -> None:
    for _, data in reading.evidence.files(reading.evidence.results, "**/*"):
        if not is_sarif(data):
            continue
        reading.has_run = True
        for run in json.loads(data)["runs"]:
            # SARIF leaves the results out when the tool failed.
            for result in run["results"]:
                is_problem = result.get("kind", "fail") == "fail" and not result.get("suppressions")
                if not is_problem or result.get("level") in ("note", "none"):
                    continue
                location = (result.get("locations") or [{}])[0].get("physicalLocation", {})
                uri = location.get("artifactLocation", {}).get("uri", "")
                file = uri if uri.startswith("file:") else unquote(uri)
                line = location.get("region", {}).get("startLine")
                reading.diagnostic(
                    file or None, line, result.get("ruleId") or "", result["message"].get("text", "")
                )
                reading.has_failed |= result.get("level") == "error"
