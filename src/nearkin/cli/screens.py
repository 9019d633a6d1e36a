from nearkin.cli.report.summary import show_classes as show_classes  # RENAMED
from nearkin.cli.report.summary import show_findings as show_findings  # RENAMED
from nearkin.cli.report.summary import show_study as show_study  # RENAMED
