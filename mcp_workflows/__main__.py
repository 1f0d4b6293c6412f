from mcp_workflows.cli import main

main()
