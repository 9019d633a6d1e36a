from nearkin.cli.report.summary import as_plain as as_plain  # RENAMED
from nearkin.cli.report.summary import class_figures as class_figures  # RENAMED
from nearkin.cli.report.summary import plain_finding as plain_finding  # RENAMED
from nearkin.cli.report.summary import typical_error as typical_error  # RENAMED
