//! From a question to the notes that answer it, by their words and by their meaning.
//!
//! A document's score is how far its similarity to the question stands out from the others', plus its BM25. That is weighted
//! by how much of the question it has, so one word in common counts for little, and all of them for more than any similarity.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::ops::Range;

use meaning::{Source, Vector};
use rusqlite::{Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Sql, value};

use super::index::Index;
use super::passages;
use super::question::{Question, any_of};
use super::repo::{Repo, failed};
use super::vectors::{Relevance, Similarities};
use super::words::snippet;

/// A word in a note's title, aliases or tags counts as this many in its text.
const NAME_WEIGHT: f64 = 3.0;
const COMPOUND_WEIGHT: f64 = 0.7;
/// Conversations and the timeline repeat what notes say, and are older. So a note that is nearly as good comes first.
/// Such records have negative ids in the index, and notes have positive ones.
const RECORD_WEIGHT: f64 = 0.6;
/// What one point of BM25 is worth in a document that has every word, in standard deviations of similarity.
const WORDS_WEIGHT: f64 = 0.9;
/// A document that has no vector yet is taken to stand out as far as a usual hit does.
const USUAL_STANDING: f64 = 2.5;
/// The share of a question's words above which a document has most of them.
const MOST_WORDS: f64 = 0.5;
/// The score of an earlier asking of the same question, at most. It is below that of any note that is worth showing first.
const ECHO_SCORE: f64 = 0.5;
/// It puts a document before all that lack the question's exact words.
const EXACT_BONUS: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// With conversations and the timeline.
    Everything,
    Notes,
}

/// A hit, with what reranking and recall need to know of it.
pub struct Candidate {
    pub hit: Hit,
    /// The part of it that is closest to the question.
    pub passage: String,
    /// That part, with as much around it as a reranker reads.
    pub surroundings: String,
    /// The share of the question's words that it has.
    pub coverage: f64,
    pub relevance: Relevance,
    /// It is only an earlier time that the question was asked.
    pub is_an_echo: bool,
}

#[derive(Default, Clone, Copy)]
struct WordMatch {
    bm25: f64,
    coverage: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = MemoryHit)]
pub struct Hit {
    /// A note's path, or `/conversations/ID#SEQ`.
    pub path: String,
    pub title: String,
    pub snippet: String,
    /// Where the words that matched are in the snippet.
    #[serde(skip)]
    pub marks: Vec<Range<usize>>,
    /// Higher is better. It means nothing across searches.
    pub score: f64,
    /// If it was said in one.
    pub conversation: Option<String>,
}

impl Hit {
    /// The snippet in pieces, each with whether it matched.
    pub fn marked(&self) -> Vec<(&str, bool)> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for Range { start, end } in self.marks.iter().cloned() {
            if let Some((before, mark)) =
                self.snippet.get(done..start.max(done)).zip(self.snippet.get(start.max(done)..end))
            {
                pieces.extend([(before, false), (mark, true)]);
                done = end;
            }
        }
        pieces.push((&self.snippet[done..], false));
        pieces
    }
}

pub(super) fn checked(query: &str) -> super::Result<String> {
    if query.len() > 4096 { Err(super::invalid("a question can be at most 4 KiB")) } else { Ok(query.to_owned()) }
}

/// The path of what was said, from that of one of its pieces.
fn without_piece(path: &str) -> String {
    path.split_once('+').map_or(path, |(whole, _)| whole).to_owned()
}

impl Index {
    /// Without a `vector` for the question, it goes by words alone.
    pub fn search(
        &self,
        repo: &Repo,
        query: &str,
        vector: Option<&(Source, Vector)>,
        scope: Scope,
        limit: u32,
    ) -> io::Result<Vec<Candidate>> {
        let question = self.understand(query).map_err(failed)?;
        let matches = self.word_matches(&question).map_err(failed)?;
        let similarities = self.similarities(vector, scope).map_err(failed)?;
        let exact = self.exact_matches(&question).map_err(failed)?;
        let ranked = rank(&question, &matches, &exact, &similarities, scope);

        let (notes, terms) = (repo.reader(repo.head()?.tree), question.all_terms());
        let (mut candidates, mut seen) = (Vec::new(), HashSet::new());
        for (id, score) in ranked {
            let document = self.document(&notes, id)?;
            let path = if document.conversation.is_some() { without_piece(&document.path) } else { document.path };
            if !seen.insert(path.clone()) {
                continue;
            }
            let (body, closest) = (&document.body, similarities.closest.get(&id));
            let place =
                closest.map(|closest| closest.passage.clone()).filter(|place| body.get(place.clone()).is_some());
            let place = place.unwrap_or_else(|| passages::of(body).swap_remove(0));
            let coverage = matches.get(&id).map_or(0.0, |found| found.coverage);
            let has_most_words = coverage > MOST_WORDS || closest.is_none();
            let (snippet, marks) = snippet(if has_most_words { body } else { &body[place.clone()] }, &terms);
            let surroundings = if closest.is_some() { passages::around(body, &place) } else { &snippet };
            candidates.push(Candidate {
                passage: body[place].trim().to_owned(),
                surroundings: format!("{}\n{surroundings}", document.title),
                coverage,
                relevance: match closest {
                    Some(closest) => similarities.relevance(closest),
                    // It has just been written, and has no vector yet.
                    None if coverage > MOST_WORDS => Relevance::Sure,
                    None => Relevance::Unlikely,
                },
                is_an_echo: question.has_a_question_mark && id < 0 && exact.contains(&id),
                hit: Hit { path, title: document.title, snippet, marks, score, conversation: document.conversation },
            });
            if candidates.len() == limit as usize {
                break;
            }
        }
        Ok(candidates)
    }

    fn word_matches(&self, question: &Question) -> Result<HashMap<i64, WordMatch>> {
        let scores = |terms: &BTreeSet<String>| -> Result<Vec<(i64, f64)>> {
            if terms.is_empty() {
                return Ok(Vec::new());
            }
            let sql = "SELECT rowid, -bm25(terms, ?, 1.0) FROM terms WHERE terms MATCH ?";
            self.0.all(sql, params![NAME_WEIGHT, any_of(terms)], |row: &Row| row.try_into())
        };
        let readme = self.0.first("SELECT id FROM documents WHERE path = 'README.md'", [], value::<i64>)?;
        let mut matches = HashMap::<i64, WordMatch>::new();
        for word in &question.words {
            let mut best: HashMap<_, _> =
                scores(&word.relatives)?.into_iter().map(|(id, score)| (id, score * COMPOUND_WEIGHT)).collect();
            // Every memory has it, and it would answer "time" with "timeline" and "work" with "workstreams".
            best.retain(|id, _| Some(*id) != readme);
            best.extend(scores(&word.terms)?);
            for (id, score) in best {
                let found = matches.entry(id).or_default();
                found.bm25 += score;
                found.coverage += 1.0 / question.words.len() as f64;
            }
        }
        Ok(matches)
    }

    fn exact_matches(&self, question: &Question) -> Result<HashSet<i64>> {
        if question.exact.is_empty() {
            return Ok(HashSet::new());
        }
        Ok(self.0.all("SELECT rowid FROM terms WHERE terms MATCH ?", [&question.exact], value)?.into_iter().collect())
    }

    /// One hit for each conversation, so that a long one hides no other. Of equals, the last to be read comes first.
    pub fn search_conversations(&self, query: &str, limit: u32) -> Result<Vec<Hit>> {
        let terms = self.understand(query)?.all_terms();
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "SELECT rowid, -bm25(terms) FROM terms WHERE terms MATCH ? ORDER BY rowid";
        let mut matches: Vec<(i64, f64)> = self.0.all(sql, [any_of(&terms)], |row: &Row| row.try_into())?;
        matches.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        let (mut hits, mut seen) = (Vec::new(), HashSet::new());
        for (id, score) in matches {
            let sql = "SELECT path, title, conversation, text FROM documents WHERE id = ?";
            let hit = |row: &Row| {
                let conversation: String = row.get(2)?;
                if !seen.insert(conversation.clone()) {
                    return Ok(None);
                }
                let (snippet, marks) = snippet(&row.get::<_, String>(3)?, &terms);
                Ok(Some(Hit {
                    path: without_piece(&row.get::<_, String>(0)?),
                    title: row.get(1)?,
                    snippet,
                    marks,
                    score,
                    conversation: Some(conversation),
                }))
            };
            hits.extend(self.0.first(sql, [id], hit)?.flatten());
            if hits.len() == limit as usize {
                break;
            }
        }
        Ok(hits)
    }
}

/// Each document that is worth showing, with its score, the best first.
fn rank(
    question: &Question,
    matches: &HashMap<i64, WordMatch>,
    exact: &HashSet<i64>,
    similarities: &Similarities,
    scope: Scope,
) -> Vec<(i64, f64)> {
    let score = |id: i64| {
        let WordMatch { bm25, coverage } = matches.get(&id).copied().unwrap_or_default();
        let mut score = bm25;
        if !similarities.closest.is_empty() {
            let standing = similarities.closest.get(&id).map_or(USUAL_STANDING, |one| similarities.standing(one));
            score = standing + WORDS_WEIGHT * bm25 * coverage * coverage;
        }
        let is_record = id < 0;
        if is_record {
            score -= score.abs() * (1.0 - RECORD_WEIGHT);
        }
        // A record that has a whole question word for word is only an earlier time that it was asked.
        if exact.contains(&id) && is_record && question.has_a_question_mark {
            score = score.min(ECHO_SCORE);
        } else if exact.contains(&id) && !(is_record && question.has_stop_words) {
            score += EXACT_BONUS;
        }
        (id, score)
    };
    let alike = similarities.closest.iter().filter(|(id, one)| similarities.is_alike(one) && !matches.contains_key(id));
    let ids = matches.keys().chain(alike.map(|(id, _)| id)).filter(|id| scope == Scope::Everything || **id > 0);
    let mut ranked: Vec<_> = ids.copied().map(score).collect();
    ranked
        .sort_unstable_by(|(id, score), (other_id, other)| other.total_cmp(score).then(other_id.abs().cmp(&id.abs())));
    ranked
}
