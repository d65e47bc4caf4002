//! The requests that replication and backups make of an S3-compatible store. Each error is a sentence with no credential in it.

use std::fs::File;
use std::time::Duration;

use base::sys::root_cause;
use instant_xml::FromXml;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use rusty_s3::actions::{CreateMultipartUpload, ListObjectsV2};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use tokio_util::io::ReaderStream;

use super::{Error, Result};

const SIGNED_FOR: Duration = Duration::from_secs(900);
const PATIENCE: Duration = Duration::from_secs(30);

/// A page of a list has at most a thousand keys, of a kilobyte each.
const LONGEST_ANSWER: usize = 4 << 20;

const NAMESPACE: &str = "http://s3.amazonaws.com/doc/2006-03-01/";

/// One page of the answer to ListObjectVersions, which rusty-s3 does not have.
#[derive(FromXml)]
#[xml(rename = "ListVersionsResult", ns(NAMESPACE))]
struct Versions {
    versions: Vec<Version>,
    markers: Vec<DeleteMarker>,
    /// Set if there is a next page, which may have more versions of this key.
    #[xml(rename = "NextKeyMarker")]
    next_key: Option<String>,
}

#[derive(FromXml)]
#[xml(ns(NAMESPACE))]
struct Version {
    #[xml(rename = "Key")]
    key: String,
    #[xml(rename = "VersionId")]
    id: String,
    #[xml(rename = "IsLatest")]
    is_latest: bool,
}

#[derive(FromXml)]
#[xml(ns(NAMESPACE))]
struct DeleteMarker {
    #[xml(rename = "Key")]
    key: String,
    #[xml(rename = "VersionId")]
    id: String,
    #[xml(rename = "IsLatest")]
    is_latest: bool,
}

impl Versions {
    /// SeaweedFS calls a version from before versioning was turned on the latest, even when it is hidden or replaced.
    fn is_old(&self, version: &Version) -> bool {
        let is_hidden = self.markers.iter().any(|marker| marker.key == version.key && marker.is_latest);
        let is_replaced = version.id == "null"
            && self.versions.iter().any(|other| other.key == version.key && other.id != version.id && other.is_latest);
        !version.is_latest || is_hidden || is_replaced
    }
}

#[derive(PartialEq)]
pub enum Deleted {
    ForGood,
    OnlyHidden,
}

pub struct S3 {
    http: Client,
    bucket: Bucket,
    credentials: Credentials,
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::Remote(format!("the store can't be reached: {}", root_cause(&error.without_url())))
}

/// The timeout for sending or fetching so many bytes, at a rate that any home line reaches.
fn time_for(bytes: u64) -> Duration {
    PATIENCE + Duration::from_secs(bytes / 50_000)
}

impl S3 {
    pub fn new(endpoint: &str, region: &str, bucket: &str, credentials: Credentials) -> Result<Self> {
        let malformed = || super::invalid("the endpoint is an address such as https://s3.example.com");
        let endpoint: url::Url =
            endpoint.parse().ok().filter(|url: &url::Url| url.password().is_none()).ok_or_else(malformed)?;
        let is_amazon = endpoint.domain().is_some_and(|domain| domain.ends_with(".amazonaws.com"));
        let style = if is_amazon && !bucket.contains('.') { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let bucket = Bucket::new(endpoint, style, bucket.to_owned(), region.to_owned()).map_err(|_| malformed())?;
        let http =
            Client::builder().connect_timeout(Duration::from_secs(10)).redirect(reqwest::redirect::Policy::none());
        Ok(Self { http: http.build().map_err(unreachable)?, bucket, credentials })
    }

    /// The newest last.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        const MOST_PAGES: usize = 100;
        let mut objects = Vec::new();
        let mut next_page: Option<String> = None;
        for _ in 0..MOST_PAGES {
            let mut list = self.bucket.list_objects_v2(Some(&self.credentials));
            list.with_prefix(prefix);
            if let Some(token) = next_page {
                list.with_continuation_token(token);
            }
            let text = text_of(send(self.http.get(list.sign(SIGNED_FOR)), PATIENCE).await?).await?;
            let page = ListObjectsV2::parse_response(&text).map_err(|_| not_s3())?;
            objects.extend(page.contents);
            next_page = page.next_continuation_token;
            if next_page.is_none() {
                objects.sort_by(|one, other| one.last_modified.cmp(&other.last_modified));
                return Ok(objects.into_iter().map(|object| object.key).collect());
            }
        }
        Err(Error::Remote(format!("the store has too many objects under {prefix} to list")))
    }

    pub async fn get(&self, key: &str, most_bytes: u64) -> Result<Response> {
        let url = self.bucket.get_object(Some(&self.credentials), key).sign(SIGNED_FOR);
        send(self.http.get(url), time_for(most_bytes)).await
    }

    pub async fn put_text(&self, key: &str, text: &'static str) -> Result<()> {
        send(self.put(key).body(text), PATIENCE).await.map(drop)
    }

    pub async fn put_file(&self, key: &str, file: File) -> Result<()> {
        let length = file.metadata()?.len();
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(tokio::fs::File::from(file), 64 << 10));
        send(self.put(key).header("content-length", length).body(body), time_for(length)).await.map(drop)
    }

    /// A bucket that keeps versions, as Backblaze B2's do by default, only hides the object. See `delete_old_versions`.
    pub async fn delete(&self, key: &str) -> Result<Deleted> {
        let url = self.bucket.delete_object(Some(&self.credentials), key).sign(SIGNED_FOR);
        let response = send(self.http.delete(url), PATIENCE).await?;
        let is_hidden = response.headers().get("x-amz-delete-marker").is_some_and(|value| value == "true");
        Ok(if is_hidden { Deleted::OnlyHidden } else { Deleted::ForGood })
    }

    pub async fn delete_with_versions(&self, key: &str) -> Result<()> {
        if self.delete(key).await? == Deleted::OnlyHidden {
            self.delete_old_versions(key, |other| other == key).await;
        }
        Ok(())
    }

    /// Deletes the hidden and the replaced versions of each key under `prefix` that `is_meant` accepts.
    ///
    /// A failure is only logged. A bucket may be locked on purpose, and must still take new backups.
    pub async fn delete_old_versions(&self, prefix: &str, is_meant: impl Fn(&str) -> bool) {
        const MOST_PAGES: usize = 100;
        for _ in 0..MOST_PAGES {
            match self.delete_page_of_old_versions(prefix, &is_meant).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => return tracing::warn!("the bucket keeps old versions of {prefix}: {error}"),
            }
        }
    }

    /// Returns whether there may be more to delete.
    async fn delete_page_of_old_versions(&self, prefix: &str, is_meant: &impl Fn(&str) -> bool) -> Result<bool> {
        // The request differs from ListObjectsV2 only in its query.
        let mut list = self.bucket.list_objects_v2(Some(&self.credentials));
        list.query_mut().remove("list-type");
        list.query_mut().remove("encoding-type");
        list.query_mut().insert("versions", "");
        list.with_prefix(prefix);
        let text = text_of(send(self.http.get(list.sign(SIGNED_FOR)), PATIENCE).await?).await?;
        let page: Versions = instant_xml::from_str(&text).map_err(|_| not_s3())?;
        let next_key = page.next_key.as_ref().filter(|key| !key.is_empty());

        // A marker goes only after all that it hides. Otherwise an old version would be the current one again.
        let versions =
            page.versions.iter().filter(|one| page.is_old(one)).map(|one| (one.key.as_str(), one.id.as_str()));
        // MinIO adds a suffix of its own to the key at which the next page starts.
        let markers = page.markers.iter().filter(|one| !next_key.is_some_and(|next| next.starts_with(&one.key)));
        let mut old: Vec<_> = versions.chain(markers.map(|one| (one.key.as_str(), one.id.as_str()))).collect();
        old.retain(|(key, _)| is_meant(key));
        for &(key, id) in &old {
            let mut delete = self.bucket.delete_object(Some(&self.credentials), key);
            delete.query_mut().insert("versionId", id);
            send(self.http.delete(delete.sign(SIGNED_FOR)), PATIENCE).await?;
        }
        Ok(next_key.is_some() && !old.is_empty())
    }

    /// For an object of any size. It is there only once it has been finished.
    pub async fn begin_upload(&self, key: String) -> Result<Upload<'_>> {
        let url = self.bucket.create_multipart_upload(Some(&self.credentials), &key).sign(SIGNED_FOR);
        let text = text_of(send(self.http.post(url), PATIENCE).await?).await?;
        let id = CreateMultipartUpload::parse_response(&text).map_err(|_| not_s3())?.upload_id().to_owned();
        Ok(Upload { s3: self, key, id, tags: Vec::new() })
    }

    fn put(&self, key: &str) -> RequestBuilder {
        self.http.put(self.bucket.put_object(Some(&self.credentials), key).sign(SIGNED_FOR))
    }
}

pub struct Upload<'a> {
    s3: &'a S3,
    key: String,
    id: String,
    tags: Vec<String>,
}

impl Upload<'_> {
    /// There can be 10,000, and all but the last must have at least 5 MiB.
    pub async fn add(&mut self, part: Vec<u8>) -> Result<()> {
        const TRIES: u64 = 3;
        let S3 { http, bucket, credentials } = self.s3;
        let number = self.tags.len() as u16 + 1;
        let part = bytes::Bytes::from(part);
        for tried in 1.. {
            let url = bucket.upload_part(Some(credentials), &self.key, number, &self.id).sign(SIGNED_FOR);
            match send(http.put(url).body(part.clone()), time_for(part.len() as u64)).await {
                Ok(response) => {
                    self.tags.push(
                        response.headers().get("etag").and_then(|tag| tag.to_str().ok()).ok_or_else(not_s3)?.to_owned(),
                    );
                    break;
                }
                Err(error) if tried == TRIES => return Err(error),
                Err(_) => tokio::time::sleep(Duration::from_secs(tried)).await,
            }
        }
        Ok(())
    }

    pub async fn finish(&self) -> Result<()> {
        let S3 { http, bucket, credentials } = self.s3;
        let finish = bucket.complete_multipart_upload(
            Some(credentials),
            &self.key,
            &self.id,
            self.tags.iter().map(String::as_str),
        );
        check_finished(send(http.post(finish.sign(SIGNED_FOR)).body(finish.body()), SIGNED_FOR).await?).await
    }

    pub async fn abandon(&self) -> Result<()> {
        let S3 { http, bucket, credentials } = self.s3;
        send(
            http.delete(bucket.abort_multipart_upload(Some(credentials), &self.key, &self.id).sign(SIGNED_FOR)),
            PATIENCE,
        )
        .await
        .map(drop)
    }
}

fn not_s3() -> Error {
    Error::Remote("the endpoint does not answer as S3 does".to_owned())
}

async fn text_of(mut response: Response) -> Result<String> {
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(unreachable)? {
        body.extend(piece);
        if body.len() > LONGEST_ANSWER {
            return Err(not_s3());
        }
    }
    String::from_utf8(body).map_err(|_| not_s3())
}

/// S3 sends the status 200 before it joins an upload's parts, so a failure to join them is only in the body.
async fn check_finished(response: Response) -> Result<()> {
    let status = response.status();
    let body = text_of(response).await?;
    if body.contains("<Error") { Err(refusal(status, &body)) } else { Ok(()) }
}

async fn send(request: RequestBuilder, patience: Duration) -> Result<Response> {
    let mut response = request.timeout(patience).send().await.map_err(unreachable)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    Err(refusal(status, &String::from_utf8_lossy(&body)))
}

fn refusal(status: StatusCode, body: &str) -> Error {
    // Only the code: the rest can echo what was signed.
    let code: String = body
        .split_once("<Code>")
        .unwrap_or_default()
        .1
        .chars()
        .take_while(char::is_ascii_alphanumeric)
        .take(60)
        .collect();
    let advice = match code.as_str() {
        "NoSuchBucket" => ". Make the bucket first",
        "ExpiredToken" | "InvalidToken" => ". Set the remote again, with fresh credentials",
        _ if status == 403 => ". Check the keys and the region",
        _ => "",
    };
    Error::Remote(format!("the store answered {} {code}{advice}", status.as_u16()).trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_upload_whose_answer_is_an_error_with_the_status_200_has_failed() {
        let answer = |body: &'static str| Response::from(hyper::Response::new(body));
        assert!(check_finished(answer("<CompleteMultipartUploadResult/>")).await.is_ok());
        let error = check_finished(answer(" <Error><Code>InternalError</Code></Error>")).await.unwrap_err();
        assert!(error.to_string().contains("InternalError"), "{error}");
    }

    #[tokio::test]
    async fn an_answer_that_does_not_end_is_given_up() {
        let endless = futures_util::stream::repeat_with(|| Ok::<_, std::io::Error>(vec![b' '; 1 << 16]));
        assert!(text_of(hyper::Response::new(reqwest::Body::wrap_stream(endless)).into()).await.is_err());
    }
}
