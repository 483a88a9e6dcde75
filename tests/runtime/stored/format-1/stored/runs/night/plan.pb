
stored
__init__.py"
scale1*offset:ƒ
	init.rowsinitrows"
__init__.py:1HZrows‚M
:

from_items,([{'n': 0}, {'n': 1}, {'n': 2}, {'n': 3}]$

write_parquet:Y

init.notesinitnotes"
__init__.py:1@HZnotesz
__init__.py"notes2notes:Ý
epoch.weightsepochweights"
__init__.py:1@HR
rows"	init.rowsR
scale"R
offset"R
weights"epoch.weightsZweightszK
__init__.py"weights*
rows*
scale*
offset*
weights2weights:¸
download.summarydownloadsummary"
__init__.py$:1@HR
notes"
init.notesR
weights"epoch.weightsZsummaryz9
__init__.py$"summary*
notes*
weights2summaryJ
rows"	init.rowsJ
notes"
init.notesJ
weights"epoch.weightsJ
summary"download.summary